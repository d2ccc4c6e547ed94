"""Builds a source file or a shared library into a program with the `main` of convlab.h."""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from convlab.kernels.c import HEADER
from convlab.text.errors import ConvlabError

VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS")
_CPP = re.compile(r"\.(cc|cpp|cxx)")
_LIBRARY = re.compile(r".*\.(so(\.[0-9.]+)?|dylib)")
_MOST_LINES = 40


def is_native(name: str) -> bool:
    """Says whether a file's name is that of C or C++ source, or of a shared library."""
    suffix = Path(name).suffix
    return suffix == ".c" or bool(_CPP.fullmatch(suffix) or _LIBRARY.fullmatch(name))


def _words(variable: str, default: str = "") -> list[str]:
    try:
        return shlex.split(os.environ.get(variable) or default)
    except ValueError as error:
        raise ConvlabError(f"${variable} cannot be split into words: {error}") from None


def paths_in_flags() -> list[Path]:
    """Returns the files and folders that the compiler's options name, which are the kernel's code too."""
    words = (re.sub(r"^-[IL]", "", word) for name in VARIABLES[2:] for word in _words(name))
    return [Path(word).resolve() for word in words if word and os.path.exists(word)]


def compiled(path: Path, function: str) -> bytes:
    """Returns the program. It is built anew each time, so that no edit of any file is missed."""
    variable, flags = ("CXX", "CXXFLAGS") if _CPP.fullmatch(path.suffix) else ("CC", "CFLAGS")
    compiler = _words(variable, "c++" if variable == "CXX" else "cc")
    with tempfile.TemporaryDirectory() as folder:
        program, inputs = Path(folder, "kernel.exe"), [str(path)]
        if _LIBRARY.fullmatch(path.name):
            (main := Path(folder, "main.c")).write_text('#include "convlab.h"\n')
            inputs = [str(main), str(path), "-Xlinker", "-rpath", "-Xlinker", str(path.parent)]
        command = [*compiler, "-O2", f"-DCONVLAB_MAIN={function}", f"-I{HEADER.parent}", *inputs]
        command += [*_words(flags), "-o", str(program), *_words("LDFLAGS"), "-lm"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise ConvlabError(
                f"cannot run the compiler {compiler[0]}: {error.strerror}. Name yours in ${variable}"
            ) from None
        if done.returncode or not program.exists():
            lines = "\n".join((done.stderr + done.stdout).splitlines()[:_MOST_LINES])
            advice = (
                f"It must export {function} with C linkage."
                if _LIBRARY.fullmatch(path.name)
                else f"It must include convlab.h and define int {function}(const convlab_call *). "
                f"Options such as -mavx2 go in ${flags}."
            )
            raise ConvlabError(
                f"{compiler[0]} cannot build a program from {path.name}:\n{lines}\n{advice}"
            )
        return program.read_bytes()
