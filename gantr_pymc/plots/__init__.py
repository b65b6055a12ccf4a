"""Every figure, table and page. These take plain arrays and tables, never a fit."""
