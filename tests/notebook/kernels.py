"""The kernels that the tests run on."""

import json
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

ROOT = Path(__file__).parents[2]
IPYKERNEL_6 = ROOT / ".cache" / "ipykernel-6.31"


def install_kernels(data_dir):
    """Write the kernelspecs `python3`, `ipykernel6` and `untapped` under a Jupyter data folder."""
    environments = {
        "python3": {"PYTHONPATH": str(ROOT)},
        "ipykernel6": {"PYTHONPATH": f"{_ipykernel_6()}:{ROOT}"},
        "untapped": {"PYTHONPATH": str(ROOT), "CHAT_NB_TAP": "0"},
    }
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    for name, env in environments.items():
        folder = data_dir / "kernels" / name
        folder.mkdir(parents=True)
        spec = {"argv": argv, "env": env, "display_name": name, "language": "python"}
        (folder / "kernel.json").write_text(json.dumps(spec))


def _ipykernel_6():
    """A folder that, first on the path, puts ipykernel 6 in place of the installed one."""
    IPYKERNEL_6.parent.mkdir(exist_ok=True)
    with FileLock(f"{IPYKERNEL_6}.lock"):
        if not (IPYKERNEL_6 / "ipykernel_launcher.py").exists():
            install = [find_uv_bin(), "pip", "install", "--quiet", "--python", sys.executable]
            packages = ["--no-deps", "ipykernel==6.31.0", "nest-asyncio==1.6.0"]
            subprocess.run([*install, "--target", IPYKERNEL_6, *packages], check=True)
    return IPYKERNEL_6
