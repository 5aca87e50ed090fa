"""What the commands and the jobs do: from files, through the estimators, to files."""
