"""Packages from Debian's suites, whether or not the machine's apt lists them. No root is needed.

apt is given a source list and a state of its own, so the machine's are left as they are.
"""

from __future__ import annotations

import fnmatch
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from . import glibc
from .recipes import FetchError, run

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
LIBRARIES = "usr/lib/x86_64-linux-gnu"

BOOKWORM = ("bookworm", "bookworm-security")
# A package enters the last of these and moves towards the first, replacing the version before it.
DEVELOPMENT = ("testing", "unstable", "experimental")


@dataclass(frozen=True)
class Packages:
    """Packages of which some `suites` have a `version`, such as `7.*`. Names may be patterns too."""

    names: tuple[str, ...]
    suites: tuple[str, ...]
    version: str = "*"


@dataclass(frozen=True)
class DebianSuites:
    """Packages unpacked together, with their programs and libraries made to load on glibc 2.36."""

    groups: tuple[Packages, ...]
    needs: ClassVar[tuple[str, ...]] = ()

    def install(self, target: Path) -> None:
        for group in self.groups:
            with tempfile.TemporaryDirectory(dir=target) as scratch:
                apt = Apt(Path(scratch), group.suites)
                for archive in apt.download(group):
                    run("dpkg", "--extract", archive, target)
        for path in target.rglob("*"):
            if path.is_file() and not path.is_symlink():
                glibc.lower_requirement(path)


class Apt:
    def __init__(self, folder: Path, suites: tuple[str, ...]) -> None:
        self.folder = folder
        (folder / "lists/partial").mkdir(parents=True)
        options = f"[arch=amd64 target=Packages signed-by={KEYRING}]"
        sources = (f"deb {options} {mirror(suite)} {suite} main\n" for suite in suites)
        (folder / "sources.list").write_text("".join(sources))
        self.options = [
            f"--option={name}={value}"
            for name, value in {
                "Dir::Etc::sourcelist": folder / "sources.list",
                "Dir::Etc::sourceparts": "-",
                "Dir::State::lists": folder / "lists",
                "Dir::State::status": "/dev/null",
                "Dir::Cache": folder,
                "Dir::Cache::pkgcache": "pkgcache.bin",
                "APT::Update::Error-Mode": "any",
            }.items()
        ]
        # The machine's hooks would refresh its own caches, which only root may do.
        hooks = folder / "hooks.conf"
        hooks.write_text(
            "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
        )
        run("apt-get", f"--config-file={hooks}", *self.options, "update")

    def download(self, group: Packages) -> list[Path]:
        known = run("apt-cache", *self.options, "pkgnames").split()
        names = [found for name in group.names for found in fnmatch.filter(known, name)]
        offers = run("apt-cache", *self.options, "madison", *(names or group.names))
        chosen = [newest(name, group, offers) for name in group.names]
        run(
            "env", "--chdir", self.folder, "apt-get", *self.options, "download", *chosen
        )
        return sorted(self.folder.glob("*.deb"))


def newest(name: str, group: Packages, offers: str) -> str:
    """The `NAME=VERSION` to take, from the output of `apt-cache madison`, which lists the newest first."""
    rows = ([cell.strip() for cell in line.split("|")] for line in offers.splitlines())
    found = [row[:2] for row in rows if fnmatch.fnmatch(row[0], name)]
    for package, version in found:
        if fnmatch.fnmatch(version, group.version):
            return f"{package}={version}"
    versions = [version for _, version in found]
    raise FetchError(
        f"none of Debian's suites {', '.join(group.suites)} has {name} {group.version} "
        f"(found: {', '.join(versions) or 'none'}); update its entry in scripts/deps"
    )


def mirror(suite: str) -> str:
    """The address from which this machine takes Debian's packages, or its security updates."""
    command = ("apt-get", "indextargets", "--no-release-info")
    sources = run(*command, "--format", "$(RELEASE) $(REPO_URI)").splitlines()
    system = Path("/etc/os-release").read_text().splitlines()
    own = dict(line.split("=", 1) for line in system if "=" in line)
    wanted = own.get("VERSION_CODENAME", "") + (
        "-security" if suite.endswith("-security") else ""
    )
    if own.get("ID") == "debian":
        for release, _, address in (line.partition(" ") for line in sources):
            if release == wanted:
                return address
    raise FetchError(f"this needs Debian, with `{wanted}` among apt's sources")
