"""Prints all that a snapshot must keep of the files below the given folders, one line for each."""

import hashlib
import os
import stat
import sys

# Hard links show as a shared first name. Their count would not do, since the test engines share the image's files by links.
first_names: dict[tuple[int, int], bytes] = {}


def describe(path: bytes) -> str:
    found = os.lstat(path)
    facts: list[object] = [path, oct(found.st_mode), found.st_uid, found.st_gid, found.st_mtime_ns]
    if stat.S_ISLNK(found.st_mode):
        facts.append(os.readlink(path))
    else:
        facts += sorted((name, os.getxattr(path, name)) for name in os.listxattr(path))
    if stat.S_ISREG(found.st_mode):
        with open(path, "rb") as file:
            facts += [first_names.setdefault((found.st_dev, found.st_ino), path)]
            facts += [found.st_size, found.st_blocks >> 10, hashlib.sha256(file.read(1 << 20)).hexdigest()]
    return ascii(facts)


for top in sys.argv[1:]:
    print(describe(os.fsencode(top)))
    for folder, folders, files in os.walk(os.fsencode(top)):
        folders.sort()
        for name in sorted(folders + files):
            print(describe(os.path.join(folder, name)))
