"""Results go to a folder named runs/, and what leaves that out must not leave out the package of the same name."""

import shutil
import zipfile

import yaml


def test_the_wheel_holds_the_package(wheel):
    assert "supertok_rl/runs/identity.py" in zipfile.ZipFile(wheel).namelist()


def test_ray_uploads_the_package_and_no_results(repo, tmp_path):
    from ray._private.runtime_env.packaging import create_package

    checkout = tmp_path / "checkout"
    for name in ("supertok_rl/runs/identity.py", "runs/demo/run.json"):
        (checkout / name).parent.mkdir(parents=True)
        (checkout / name).write_text("\n")
    shutil.copy(repo / ".gitignore", checkout)
    excludes = yaml.safe_load((repo / "recipes" / "runtime_env.yaml").read_text())["excludes"]
    create_package(str(checkout), tmp_path / "upload.zip", include_gitignore=True, excludes=excludes)
    assert set(zipfile.ZipFile(tmp_path / "upload.zip").namelist()) == {".gitignore", "supertok_rl/runs/identity.py"}
