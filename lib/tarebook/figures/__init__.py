"""Arrays in, figure out. All figures start from `style.new_figure`."""
