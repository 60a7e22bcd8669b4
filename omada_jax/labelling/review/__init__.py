"""Tables that a person checks row by row: audits, answers, spot checks and strangers."""
