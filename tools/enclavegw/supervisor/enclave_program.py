"""Finding and watching the program that runs inside a client's or an endpoint's enclave."""

from pathlib import Path

from enclavegw import Failure, one_line
from enclavegw.control import RouterControl
from enclavegw.installation import Installation
from enclavegw.supervisor.service import Service


def find(installation: Installation, backend: str, program: str) -> str:
    """Returns the program's name or path as EnclaveClient takes it. A given path may include its suffix."""
    ending = ".soft.so" if backend == "soft" else f".{backend}.signed.so"
    if "/" in program or program.endswith(".so"):
        if program.endswith(".so") and not program.endswith(ending):
            raise Failure(f"expected an image that ends in {ending}, or another --backend than {backend}")
        stem = Path(program.removesuffix(ending)).absolute()
        if not Path(f"{stem}{ending}").is_file():
            raise Failure(
                f"there is no image {one_line(stem)}{ending}; an unmodified program needs `enclavegw manifest`"
            )
        return str(stem)
    built = sorted(path.name.removesuffix(ending) for path in (installation.images / "programs").glob(f"*{ending}"))
    if program not in built:
        has = f"this build has {', '.join(built)}, and `enclavegw manifest` is for unmodified ones"
        raise Failure(f"there is no program {one_line(program)}; {has}")
    return program


def exit_if_ended(router: RouterControl, element: str, service: Service) -> None:
    """Raises SystemExit with the program's status once it has ended. If its enclave is lost, this restarts the
    router and raises OSError."""
    status = router.read(f"{element}.exit_status")
    if status == "lost":
        service.restart("the enclave is lost")
        raise ConnectionResetError
    if status:
        raise SystemExit(int(status))
