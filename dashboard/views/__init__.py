"""One file a page: widgets in, one core call, a chart out."""
