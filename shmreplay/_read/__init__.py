"""Reading rows. Options become a plan, and the reader carries it out."""
