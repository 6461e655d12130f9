"""R as a peer: one process that already holds the data, so that only the fit is timed."""

import shutil
import subprocess

import numpy as np
import pytest
import scipy.sparse as sp


class RSession:
    def __init__(self, folder, package):
        if not shutil.which("R"):
            pytest.skip("R is not installed")
        self.folder = folder
        self.process = subprocess.Popen(
            ["R", "--no-echo", "--vanilla"],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        if self.run(f"cat(suppressMessages(require({package})))") != "TRUE":
            pytest.skip(f"R lacks {package}")

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.communicate()

    def run(self, code):
        """What the code prints."""
        self.process.stdin.write(f"{{{code}; cat('\\n')}}\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        if not line:
            raise RuntimeError(f"R stopped at {code}")
        return line.strip()

    def put(self, name, values):
        if sp.issparse(values):
            csc = values.tocsc()
            for part in ("indices", "indptr", "data"):
                self.put(part, getattr(csc, part))
            shape = f"dims = c{csc.shape}, index1 = FALSE"
            self.run(f"{name} <- Matrix::sparseMatrix(indices, p = indptr, x = data, {shape})")
            return
        values.astype(np.float64).T.tofile(self.folder / "values")
        shape = f"; dim({name}) <- c{values.shape}" if values.ndim > 1 else ""
        self.run(f"{name} <- readBin('values', 'double', {values.size}){shape}")

    def get(self, expression):
        self.run(f"writeBin(as.double({expression}), 'values')")
        return np.fromfile(self.folder / "values")
