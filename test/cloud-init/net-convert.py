"""Runs `cloud-init devel net-convert` on each file in /cases, for each renderer. One process is quicker than a hundred.

Prints {case: {renderer: the text of all that it wrote}}.
"""
import contextlib
import io
import json
import pathlib

from cloudinit.cmd.devel import net_convert

DISTROS = {"eni": "debian", "netplan": "ubuntu", "networkd": "arch", "sysconfig": "rhel", "network-manager": "rhel"}


def render(case, renderer):
    out = pathlib.Path("/out", case.name, renderer)
    kind = case.suffix[1:]
    options = ["-p", str(case), "-k", kind, "-d", str(out), "-D", DISTROS[renderer], "-O", renderer]
    with contextlib.redirect_stderr(io.StringIO()):
        net_convert.handle_args("net-convert", net_convert.get_parser().parse_args(options))
    # Where netplan's library is installed, cloud-init writes through it, and ignores the folder that it was given.
    for file in pathlib.Path("/etc/netplan").glob("*"):
        out.mkdir(parents=True, exist_ok=True)
        file.rename(out / file.name)
    return "\n".join(file.read_text() for file in sorted(out.rglob("*")) if file.is_file())


cases = pathlib.Path("/cases").iterdir()
print(json.dumps({case.stem: {renderer: render(case, renderer) for renderer in DISTROS} for case in cases}))
