"""Reading traces and problems; where thinking starts and ends."""
