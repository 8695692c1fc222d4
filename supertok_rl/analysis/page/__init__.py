"""The parts of the HTML report: a file per section, and the template that lays them out."""
