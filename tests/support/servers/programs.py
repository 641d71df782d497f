"""Server programs and jars: found on the PATH, or installed once into the user's cache."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tablewright"
ICEBERG_SPARK_JAR = "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0"
SQLITE_JAR = "org.xerial:sqlite-jdbc:3.46.1.3"


def conda_program(name, package):
    """`package` is conda-forge's, with or without `=version`."""
    prefix = CACHE / "servers" / package.partition("=")[0]
    create = ["micromamba", "create", "--quiet", "--yes", "--prefix", prefix]
    install = [*create, "--override-channels", "--channel", "conda-forge", package]
    return shutil.which(name) or _installed(prefix / "bin" / name, install)


def npm_program(name, package):
    prefix = CACHE / "servers" / package.partition("@")[0]
    install = ["npm", "install", "--prefix", prefix, "--no-audit", "--no-fund", "--ignore-scripts"]
    return shutil.which(name) or _installed(
        prefix / "node_modules/.bin" / name, [*install, package]
    )


def fetch_jar(artifact):
    """`artifact` is Maven's `group:name:version`, or `group:name:version:jar:classifier`."""
    _, name, version, *rest = artifact.split(":")
    jar = CACHE / "jars" / f"{'-'.join((name, version, *rest[1:]))}.jar"
    goal = ["dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={jar.parent}"]
    return _installed(jar, ["mvn", "--batch-mode", "--quiet", *goal])


def _installed(path, command):
    if not path.exists():
        if not shutil.which(command[0]):
            raise RuntimeError(f"{path.name} is missing, and so is {command[0]}, which installs it")
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(CACHE / f"{path.name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                subprocess.run(command, cwd=CACHE, check=True)
    return path
