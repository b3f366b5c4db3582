"""Reading a labelled dataset from a CSV file. What each column is follows from what it holds."""
