"""What the figures share. The functions that users call are in the modules `simstudy.analysis.*_plots`."""
