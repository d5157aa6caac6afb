import subprocess


def run_demo(installation, name, driver, backend):
    """Runs a demo, which must pass, and returns what it prints."""
    command = [installation.prefix / "bin/enclavegw", "demo", name, "--driver", driver.name, "--backend", backend]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
