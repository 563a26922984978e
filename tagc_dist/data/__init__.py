"""From files to numbered interactions. Outside *ids* become inside *numbers* here and nowhere else."""
