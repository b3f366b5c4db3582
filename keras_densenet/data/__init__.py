"""Image files, labelled datasets in folders and tables, and the training loader."""
