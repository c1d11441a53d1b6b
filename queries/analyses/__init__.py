"""Analyses of layers: functions from `Data` to Arrow tables, on the shared reductions."""
