"""The one reader of tables, and what the columns of public data sets mean."""
