"""The archive's `__main__`. Libraries and workers need real files, so it unpacks itself first."""

import os
import signal
import sys
import tempfile
import time
import zipfile


def main() -> int:
    started = time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no worker outlives it.
    with tempfile.TemporaryDirectory(prefix="texpr-") as folder:
        with zipfile.ZipFile(os.path.dirname(__file__)) as archive:
            for member in archive.infolist():
                os.chmod(archive.extract(member, folder), 0o600 | member.external_attr >> 16 & 0o100)
        sys.path[0] = folder
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        if sys.argv[1:2] == ["texpr"]:
            from texpr_mlir.cli.main import main as texpr

            return texpr(sys.argv[2:])
        from tools.gpu.visit import visit

        return visit(started)


if __name__ == "__main__":
    sys.exit(main())
