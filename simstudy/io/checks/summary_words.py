"""The words with which people label a row of summary statistics, in the languages of most spreadsheets."""

import re

# These are rarely anything else.
_CLEAR = """total totals totale totali totales totaux totais totaal totalt subtotal subtotals subtotale soustotal
grandtotal totalgeneral totalgénéral sum sums summe summen gesamt gesamtsumme gesamtergebnis insgesamt zwischensumme
somme somma suma soma toplam razem celkem összesen yhteensä ialt итого всего сумма 合计 合計 总计 總計 小计 小計 합계
mean means average averages avg mittelwert mittelwerte durchschnitt moyenne moyennes promedio média gemiddelde
medelvärde gennemsnit gjennomsnitt keskiarvo średnia průměr ortalama среднее 平均 平均值 平均値 평균 median
mediana médiane mediaan stdev stddev stddeviation standarddeviation standarddeviations standardabweichung
stabw écarttype
ecarttype desviaciónestándar desviacióntípica desviopadrão deviazionestandard standaarddeviatie standaardafwijking
标准差 標準偏差 variance varianz varianza validn skewness kurtosis standarderror"""
# These are also names, initials, places and answers.
_AMBIGUOUS = """n m sd std se sem var min max minimum maximum mínimo máximo minimo massimo count anzahl mw md mdn dt de
dp media medie moy som summa tot all overall ergebnis range mode iqr obs σ ∑ ø 25% 50% 75%"""
_KINDS = frozendict(dict.fromkeys(_CLEAR.split(), "clear") | dict.fromkeys(_AMBIGUOUS.split(), "ambiguous"))
_WORD = re.compile(r"\d+%|[^\W_]+|∑")
_LETTERS = re.compile(r"[^\W\d_]{2}|^\W*[^\W\d_]\W*(=.*)?$|%|∑")


def label_kind(entry: object) -> str | None:
    """How surely an entry labels a summary: `Std. Dev.` is "clear", `Total, girls` a "phrase", `Max` "ambiguous"."""
    if not isinstance(entry, str) or len(entry) > 40 or not _LETTERS.search(entry):
        return None
    words = _WORD.findall(entry.lower().partition("=")[0])
    if kind := _KINDS.get("".join(words)):
        return kind
    if 1 < len(words) <= 4 and "clear" in (_KINDS.get(words[0]), _KINDS.get(words[-1])):
        return "phrase"
    return None
