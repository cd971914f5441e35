"""Table interpretation: orientation, variable names, column roles and sample annotations."""
