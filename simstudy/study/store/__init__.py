"""The folder of results: its chunks, its manifests, and the migrations of earlier formats."""
