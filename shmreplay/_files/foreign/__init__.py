"""Other tools' data. Each layout yields runs of rows, and `DataSet` checks and stores them."""
