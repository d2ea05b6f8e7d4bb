"""Tables as people save them."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forcetrack.errors import UserError
from forcetrack.training.data import recordings

CLEAN = "time,Fx,Fz\n0,1,633.25\n0.01,-2.5,1640.5\n0.02,3e-2,0\n0.03,4,12.125\n"
ROWS = CLEAN.split("\n", 1)[1]
TIMES, FORCES = [0, 0.01, 0.02, 0.03], [633.25, 1640.5, 0, 12.125]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(folder, text, encoding="utf-8"):
    path = folder / "plaque de force é.csv"
    path.write_bytes(text.encode(encoding))
    return recordings.read(path)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        "# " + CLEAN.replace(",", " "),
        CLEAN.upper(),
        EUROPEAN,
        EUROPEAN.replace(";", "\t"),
        EUROPEAN.replace(";", " "),
        EUROPEAN.replace("1640", "1.640"),
        CLEAN.replace("1640.5", '"1,640.5"'),
        "".join('"' + '","'.join(line.split(";")) + '"\n' for line in EUROPEAN.splitlines()),
        "Plate 2, trial 7\n1000\n\n" + CLEAN,
        "name\nnRows=4\t\t\nendheader\n" + CLEAN.replace(",", "\t"),
        "Time [s],Fx [N],Fz [N]\n" + ROWS,
        "Time (s) Fx (N) Fz (N)\n" + ROWS.replace(",", " "),
        "time,Fx,Fz\ns,N,N\n" + ROWS,
        "t_ms,fx_n,fz_kN\n0,1,0.63325\n10,1,1.6405\n20,1,0\n30,1,0.012125\n",
        "SampleRate=100.0\n#Sample,Fz\n1,633.25\n2,1640.5\n3,0\n4,12.125\n",
        CLEAN.replace("\n", ",note\n"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    table = read(tmp_path, text)
    np.testing.assert_allclose([table.times(), table.column("Fz", si="N")], [TIMES, FORCES], rtol=1e-12)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    assert read(tmp_path, CLEAN.replace("Fz", "Réaction"), encoding).column("réaction").tolist() == FORCES


def test_one_column_and_numpy(tmp_path):
    np.save(tmp_path / "a.npy", FORCES)
    np.savez(tmp_path / "b.npz", force=FORCES, rate=100)
    texts = "633.25\n1640.5\n0\n12.125", "Force\n633,25\n1640,5\n0\n12,125"
    for table in [recordings.read(tmp_path / name) for name in ("a.npy", "b.npz")] + [
        read(tmp_path, x) for x in texts
    ]:
        np.testing.assert_allclose([table.times(rate=100), table.column(None)], [TIMES, FORCES])
    assert table.column(1, "lbf", "N")[0] == pytest.approx(2816.836)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1640.5", ""), r"csv:3: column 'Fz' is empty"),
        (CLEAN.replace("633.25", ""), r"csv:2: column 'Fz' is empty"),
        (CLEAN.replace("1,633.25", ","), r"csv:2: column 'Fz' is empty"),
        (CLEAN.replace(",1640.5", ""), r"csv:3: column 'Fz' is empty"),
        (CLEAN.replace("1640.5", "NaN"), r"csv:3: column 'Fz' holds 'NaN'"),
        (CLEAN.replace("1640.5", "1640,5"), r"csv:3: this row has 4 cells"),
        (CLEAN.replace("0.02", "#DIV/0!"), r"csv:4: column 'time' holds '#DIV/0!'"),
        (CLEAN.replace(",", " ").replace("-2.5", ""), r"csv:3: this row has 2 cells"),
        (CLEAN.replace("time,Fx", "time"), "no column is called time"),
        (CLEAN.replace("0.02", "0.005"), r"csv:4: time does not go forward"),
        ("time,Fz\n" + "".join(f"{i / 100 + (i > 50)},1.5\n" for i in range(99)), r"csv:53: time has a gap"),
        (CLEAN.replace("Fz", "F_z"), "no column 'Fz'.*did you mean 'F_z'"),
        (CLEAN.replace("Fx", "fz").replace("Fz", "FZ"), "columns 2 and 3 are both"),
        (CLEAN.replace("Fz", "Fz [mm]"), "'mm' is no unit for column"),
        (CLEAN.replace("time", "frame"), "give the rate"),
        (
            "time\tFz\n0\t1,234\n1\t2,500\n",
            r"csv:2: '1,234' may have a decimal comma or a thousands separator",
        ),
        ("633,25\n640,5\n", "two columns, or one with a decimal comma"),
        ("time,Fz\n", "no rows of numbers"),
        ("time,Fz\n0,1\n", "from 2 to"),
    ],
)
def test_a_fault_names_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        table = read(tmp_path, text)
        table.times()
        table.column("Fz", si="N")


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(UserError, match="cannot read it"):
        recordings.read(tmp_path / "a.npy")


PIECES = [
    *'\n\n\t;,,. "#-e|\0',
    "0",
    "1",
    "2.5",
    "1,000",
    "nan",
    "time",
    "Fz",
    "[N]",
    "SampleRate=",
    "\ufeff",
    "1e999",
]


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12), st.integers(0, len(CLEAN)), st.integers(0, len(CLEAN)))
def test_any_text_gives_finite_numbers_or_a_message(tmp_path_factory, pieces, first, last):
    with contextlib.suppress(UserError):
        table = read(tmp_path_factory.getbasetemp(), CLEAN[:first] + "".join(pieces) + CLEAN[last:])
        values, times = table.column(1), table.times()
        assert np.isfinite([values, times]).all()
        assert (np.diff(times) > 0).all()
