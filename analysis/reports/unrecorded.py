"""Recognize a study's tables and report by their form, in a folder that holds no record of writing them."""

import base64
import re
from pathlib import Path

_NOTES = (
    "Selected means|Differences use|Only the samples|\\\\\\[n|Not shown|With their own|Not defined|Incomplete|Left out"
    "|Kept|Cause|Converged|Rarer|The most frequent error|No true value|chunks/|manifests/|[0-9,]+ stored fits|Runs into"
)
_FORMS = {
    ".csv": r"[^\n]*,method,(versus,)?rule,target,measure,value,mcse,[^\n]*n_used[^\n]*\n([^\n]*,[^\n]*\n)*+",
    ".md": r"\*\*[^\n]*\n\n\| Condition \| Method (?:[^\n]*\|\n)++\n\*Note\.\* In brackets[^\n]*\n"
    rf"(\n({_NOTES})[^\n]*\n)*+",
    ".tex": r"% \\usepackage\{booktabs.*\\emph\{Note\.\} In brackets[^\n]*\n\\end(\{table\}|group)\n",
    ".html": r"<!DOCTYPE html>\n.{,400}<title>Simulation study: .*</body>\n</html>\n?",
}


def looks_like_ours(path: Path) -> bool:
    """Whether a table, a report or one of its figures has the form in which simstudy writes it."""
    if not path.is_file(follow_symlinks=False):
        return False
    data = path.read_bytes()
    if path.suffix in _FORMS:
        return bool(re.fullmatch(_FORMS[path.suffix], data.decode(errors="replace").replace("\r\n", "\n"), re.DOTALL))
    if path.suffix == ".pdf":
        return b"/Creator (Matplotlib" in data and b"/CreationDate" not in data  # Matplotlib's default has a date
    report = path.parent.parent / "report.html"
    return report.is_file() and b'base64,%b"' % base64.b64encode(data) in report.read_bytes()
