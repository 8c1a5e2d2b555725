"""Tables, conclusions and advice, from records, traces and tables of timings."""
