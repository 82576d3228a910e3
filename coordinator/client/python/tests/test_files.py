import io
import os
import random
import stat
import tarfile
import tracemalloc
from pathlib import Path

import pytest
from proxy import Proxy

import nereus


def describe(folder: Path) -> dict[str, object]:
    def entry(path: Path) -> object:
        if path.is_symlink():
            return os.readlink(path)
        return stat.filemode(path.stat().st_mode), path.is_file() and (path.read_bytes(), int(path.stat().st_mtime))

    return {str(path.relative_to(folder)): entry(path) for path in folder.rglob("*")}


@pytest.fixture
def tree(tmp_path: Path) -> Path:
    (tree := tmp_path / "tree").joinpath("src/empty").mkdir(parents=True)
    for name, mode in {".env": 0o600, "run.sh": 0o755, "src/grüß ?#%": 0o644, "src/" + "long" * 50: 0o640}.items():
        (tree / name).write_bytes(random.randbytes(100_001))
        (tree / name).chmod(mode)
        os.utime(tree / name, (1e9, 1e9))
    (tree / "src/up").symlink_to("../run.sh")
    (tree / "folder").symlink_to("src")
    (tree / "dangling").symlink_to("nothing")
    (tree / "twin.sh").hardlink_to(tree / "run.sh")
    return tree


def test_a_folder_goes_there_and_back_through_lost_answers(proxy: Proxy, proxied: nereus.Client, tree: Path, tmp_path: Path) -> None:
    expected = describe(tree)
    os.mkfifo(tree / "fifo")
    proxy.drop_answer("PUT .*/archive")
    proxy.drop_answer("GET .*/archive", after_bytes=200_000)
    with proxied.runner(1) as box:
        box.upload(tree, "repo")
        assert box.run("cd repo && test -O .env && test -O src && test run.sh -ef twin.sh").ok
        assert box.download("repo", tmp_path / "new/copy") == []
    assert describe(tmp_path / "new/copy") == expected
    assert proxy.count(".*/archive") == 4


def test_single_files(box: nereus.Runner, tree: Path, tmp_path: Path) -> None:
    box.upload(tree / "run.sh")
    box.upload(tree / ".env", "into/", owner="root")
    box.write("a/b.txt", "grüß")
    listed = {entry.path.removeprefix("./"): (entry.permissions, entry.owner) for entry in box.files() if entry.type == "-"}
    assert listed == {"run.sh": ("rwxr-xr-x", "user"), "into/.env": ("rw-------", "root"), "a/b.txt": ("rw-r--r--", "user")}
    assert box.read("a/b.txt") == "grüß".encode()
    with pytest.raises(nereus.BadPath):
        box.read("into/.env")
    for remote, name in ("run.sh", "run.sh"), ("into/.env", ".env"):
        box.download(remote, copy := tmp_path / "copy", root=True)
        assert (copy.read_bytes(), copy.stat().st_mode) == ((tree / name).read_bytes(), (tree / name).stat().st_mode)
    with pytest.raises(TypeError, match="NoneType"):
        box.write("a/b.txt", None)  # type: ignore[arg-type]
    box.remove("a", "never there")
    with pytest.raises(nereus.BadPath, match="a/b.txt"):
        box.download("a/b.txt", copy)
    with pytest.raises(FileNotFoundError):
        box.upload(tmp_path / "missing")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "tree"]


def test_large_files_are_streamed(box: nereus.Runner, tmp_path: Path) -> None:
    (folder := tmp_path / "up").mkdir()
    (folder / "large").write_bytes(content := random.randbytes(1_000_000) * 30)
    tracemalloc.start()
    try:
        box.upload(folder, "in")
        box.download("in", tmp_path / "down")
        assert tracemalloc.get_traced_memory()[1] < len(content) / 3
    finally:
        tracemalloc.stop()
    assert (tmp_path / "down/large").read_bytes() == content
    box.release()
    for source in folder, folder / "large":
        with pytest.raises(nereus.RunnerGone):
            box.upload(source)


def test_what_a_program_plants_stays_harmless(box: nereus.Runner, tmp_path: Path) -> None:
    assert box.run("""set -e; mkdir -p out/d; cd out; touch suid; chmod 6777 suid
        ln -s /etc/passwd absolute; ln -s ../../x d/climbs; ln -s .. d/top; ln -s d/top/.. chained; truncate -s 5M ../sparse""").ok
    (out := tmp_path / "out").mkdir()
    assert box.download("out", out) == ["absolute", "chained", "d/climbs"]
    assert (sorted(describe(out)), stat.filemode((out / "suid").stat().st_mode)) == (["d", "d/top", "suid"], "-rwxr-xr-x")
    with pytest.raises(FileExistsError):
        box.download("out", out)
    for path in "sparse", ".":
        with pytest.raises(nereus.UnsafeDownload, match="limit"):
            box.download(path, tmp_path / "large", limit=1_000_000)
    assert list(tmp_path.iterdir()) == [out]


def test_a_download_into_a_folder_needs_nothing_of_its_parent(box: nereus.Runner, tmp_path: Path) -> None:
    """The parent may be read-only, or on another file system."""
    box.write("a", "1")
    (volume := tmp_path / "volume").mkdir()
    os.utime(tmp_path, (0, 0))
    box.download(".", volume)
    assert (os.listdir(volume), tmp_path.stat().st_mtime) == (["a"], 0)


FILE, LINK = tarfile.REGTYPE, tarfile.SYMTYPE


@pytest.mark.parametrize("entries", [
    [("../../escaped", FILE, "")],
    [("TMP/escaped", FILE, "")],
    [("link", LINK, "."), ("link/inner", LINK, "..")],
    [("link", LINK, "other"), ("link", FILE, "")],
    [("hard", tarfile.LNKTYPE, "../../secret")],
    [("fifo", tarfile.FIFOTYPE, "")],
    [("twice", FILE, ""), ("twice/below", FILE, "")],
    [("long" * 100, FILE, "")],
    [("d/" * depth, tarfile.DIRTYPE, "") for depth in (500, 1000, 1500, 2040)],
])
def test_a_forged_archive_leaves_nothing(
    proxy: Proxy, proxied: nereus.Client, tmp_path: Path, entries: list[tuple[str, bytes, str]]
) -> None:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, kind, target in [("harmless", FILE, ""), *entries]:
            entry = tarfile.TarInfo(name.replace("TMP", str(tmp_path)))
            entry.type, entry.linkname = kind, target
            tar.addfile(entry)
    proxy.answer("GET .*/archive", 200, archive.getvalue().decode())
    with proxied.runner(1) as box, pytest.raises(nereus.UnsafeDownload):
        box.download(".", tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("rest", ["", "damaged" * 200], ids=["cut", "damaged"])
def test_an_archive_without_its_end_is_no_success(proxy: Proxy, proxied: nereus.Client, tmp_path: Path, rest: str) -> None:
    proxy.answer("GET .*/archive", 200, tarfile.TarInfo("first").tobuf().decode() + rest)
    with proxied.runner(1) as box, pytest.raises(nereus.UnsafeDownload, match="breaks off"):
        box.download(".", tmp_path / "out")
    assert list(tmp_path.iterdir()) == []
