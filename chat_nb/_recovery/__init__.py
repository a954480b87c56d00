"""Whether, when and how a turn that broke off is taken up again."""
