"""`polylogit install-cuda`. It cannot be an extra: onnxruntime-gpu must replace onnxruntime, not join it."""

import sys

from polylogit.errors import PolylogitError


def install_cuda() -> None:
    """Install GPU support in this Python environment.

    It uses pip to replace onnxruntime with onnxruntime-gpu and NVIDIA's libraries, which are about 2 GB. If
    the download fails, nothing is changed.
    """
    import tempfile
    from importlib.metadata import distributions

    installed = {package.name.replace("_", "-"): package.version for package in distributions()}
    version = installed.get("onnxruntime") or installed.get("onnxruntime-gpu")
    wanted = "onnxruntime-gpu[cuda,cudnn]" + (f"=={version}" if version else "")
    with tempfile.TemporaryDirectory(prefix="polylogit-") as wheels:
        # Downloading comes first, so that a failure leaves a working installation.
        _pip("download", "--dest", wheels, wanted, outcome="Nothing was changed.")
        # The two share their files, and removing one breaks the other.
        _pip("uninstall", "--yes", "onnxruntime", "onnxruntime-gpu")
        _pip("install", "--no-index", "--find-links", wheels, wanted)
    print("Installed onnxruntime-gpu. `serve` and `predict` now take --device cuda.", file=sys.stderr)


def _pip(*arguments: str, outcome: str = "Mend that, and run `polylogit install-cuda` again.") -> None:
    import subprocess

    if subprocess.run([sys.executable, "-m", "pip", *arguments], check=False).returncode:
        raise PolylogitError(
            f"`pip {arguments[0]}` failed, for the reason above. {outcome}", code="install_failed"
        )
