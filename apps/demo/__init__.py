"""The demo: its pages, the models behind them, and the server."""
