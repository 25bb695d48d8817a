"""What can be wrong with a symbol's history.

A value is corrected where another column proves the right one. A run stops where a column
contradicts a gain or loss, or where a jump is exactly reversed. Anything else only warns.
"""
