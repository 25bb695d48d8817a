"""The statistics behind a verdict. Arrays in, numbers out; each module cites its paper."""
