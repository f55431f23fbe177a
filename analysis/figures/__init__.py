"""The parts that figures are built from. Users call the functions in `plots`, `*_plots` and `diagram` beside it.

Nothing here changes Matplotlib's global state.
"""
