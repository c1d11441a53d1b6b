"""DuckDB SQL over tables and layers. docs/architecture.md explains the plan."""
