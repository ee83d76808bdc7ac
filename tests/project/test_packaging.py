"""Builds and installs the project as its users do, and runs it outside the checkout."""

import shutil
import sys
import tarfile
import zipfile

import pytest
from support import ROOT, docs, run
from support.distributions import AUTOMATIC, build_wheel, install

import hotscope

pytestmark = pytest.mark.packaging

USE = """
import hotscope
with hotscope.save_context(None):
    assert hotscope.in_save_context()
print(hotscope.backend, hotscope.__file__)
"""
NO_COMPILER = {**AUTOMATIC, "CC": "no-such-compiler"}

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="MSVC is not chosen through CC")


def installed_backend(folder):
    site = folder / "site"
    env = {"PYTHONPATH": str(site), "HOTSCOPE_BACKEND": ""}
    backend, location = run(sys.executable, "-S", "-c", USE, env=env, cwd=folder).stdout.split(
        " ", 1
    )
    assert location.startswith(str(site))
    (example,) = docs.snippets(ROOT / "README.md")
    assert (
        "checkpoint.weights" in run(sys.executable, "-S", "-c", example, env=env, cwd=folder).stdout
    )
    script = shutil.copy(ROOT / "examples" / "stale" / "before.py", folder)
    audit = sys.executable, "-S", "-m", "hotscope.audit", script
    assert "stale: lru_cache greeting" in run(*audit, env=env, cwd=folder, check=False).stderr
    return backend


def test_a_wheel_from_the_sdist_is_native_and_typed(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        assert {"hotscope/py.typed", "hotscope/_core/interface.pyi"} <= set(archive.namelist())
        metadata = archive.read(f"hotscope-{hotscope.__version__}.dist-info/METADATA").decode()
    requirements = [line for line in metadata.splitlines() if line.startswith("Requires-Dist")]
    assert all("extra ==" in line for line in requirements)
    install(wheel, tmp_path)
    assert installed_backend(tmp_path) == "native"


def test_the_sdist_has_no_generated_c(sdist):
    with tarfile.open(sdist) as archive:
        folders = {name.split("/")[1] for name in archive.getnames() if name.endswith(".c")}
    assert folders == {"csrc"}


@pytest.mark.thorough
def test_it_installs_from_a_git_url_in_an_isolated_build(checkout, tmp_path):
    repository = shutil.copytree(checkout, tmp_path / "repository")
    run("git", "init", cwd=repository)
    run("git", "add", ".", cwd=repository)
    run("git", "-c", "user.name=t", "-c", "user.email=t@t.invalid", "commit", "-m.", cwd=repository)
    install(f"git+{repository.as_uri()}", tmp_path)
    assert installed_backend(tmp_path) == "native"


@posix_only
def test_without_a_compiler_it_installs_the_pure_core_and_says_so(sdist, tmp_path):
    result = install(sdist, tmp_path, "--no-build-isolation", env=NO_COMPILER)
    assert "installing the pure-Python core" in result.stdout + result.stderr
    assert installed_backend(tmp_path) == "pure"


@posix_only
def test_without_a_compiler_demanding_the_native_core_fails(sdist, tmp_path):
    env = {**NO_COMPILER, "HOTSCOPE_BACKEND": "native"}
    result = install(sdist, tmp_path, "--no-build-isolation", env=env, check=False)
    assert result.returncode != 0
    assert "the native core did not build" in result.stdout + result.stderr


def test_the_pure_setting_builds_a_pure_wheel(sdist, tmp_path):
    wheel = build_wheel(sdist, tmp_path, {"HOTSCOPE_BACKEND": "Pure"})
    assert wheel.name.endswith("-py3-none-any.whl")
    install(wheel, tmp_path)
    assert installed_backend(tmp_path) == "pure"
