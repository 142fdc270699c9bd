"""Networks and objectives. Nothing here knows of data sets or files."""
