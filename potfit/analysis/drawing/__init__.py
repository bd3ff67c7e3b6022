"""The functions of `potfit.plots`. They lie here so that the report can use them too."""
