"""Users' data in memory: cells, column roles, labels and copies. Files and frames go by these same rules."""
