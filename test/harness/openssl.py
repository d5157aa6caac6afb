"""Certificates that the openssl command made, and their subjects as it prints them."""

import subprocess

PRIVATE_OID = "1.3.6.1.4.1.32473.1"  # RFC 5612's number for examples; a subject calls it `custom`
SETTINGS = "oid_section=oids\n[oids]\ncustom={}\n[req]\ndistinguished_name=name\nstring_mask={}\n[name]\n"


def openssl(*arguments, folder=None):
    command = ["openssl", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True, timeout=30).stdout


def certify(folder, name, subject, *options, issuer=None, mask="utf8only", key="ec"):
    """Writes NAME.pem and NAME.key. The mask `default` gives TeletexStrings, and `pkix` gives BMPStrings."""
    (folder / "openssl.cnf").write_text(SETTINGS.format(PRIVATE_OID, mask))
    words = f"req -config openssl.cnf -x509 -utf8 -nodes -keyout {name}.key -out {name}.pem -newkey {key}"
    words += " -pkeyopt ec_paramgen_curve:P-256" * (key == "ec")
    words += f" -CA {issuer}.pem -CAkey {issuer}.key" if issuer else " -addext basicConstraints=CA:TRUE"
    openssl(*words.split(), "-subj", subject, *options, folder=folder)
    return folder / f"{name}.pem"


def printed_subject(path, form=None):
    return openssl("x509", "-noout", "-subject", "-in", path, *(["-nameopt", form] if form else [])).rstrip("\n")
