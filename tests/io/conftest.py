import pyreadstat
import pytest

from simstudy.io.options import Reading
from simstudy.io.samples import prepare
from simstudy.sem.syntax.options import Analysis


@pytest.fixture
def read(tmp_path):
    def read(data, model="a ~~ b", group=None, **options):
        if isinstance(data, str | bytes):
            (tmp_path / "data.csv").write_bytes(data.encode() if isinstance(data, str) else data)
            data = tmp_path / "data.csv"
        return prepare(Analysis(model=model, group=group), data, Reading(**options))

    return read


@pytest.fixture(params=["frame", "mapping", "csv", "xlsx", "parquet", "sav", "dta"])
def saved(request, tmp_path):
    """A frame as each kind of input."""

    def saved(frame):
        path = tmp_path / f"saved.{request.param}"
        match request.param:
            case "frame":
                return frame
            case "mapping":
                return frame.to_dict("list")
            case "csv":
                frame.to_csv(path, index=False)
            case "xlsx":
                frame.to_excel(path, index=False)
            case "parquet":
                frame.to_parquet(path, index=False)
            case "sav":
                pyreadstat.write_sav(frame, str(path))
            case "dta":
                pyreadstat.write_dta(frame, str(path))
        return path

    return saved
