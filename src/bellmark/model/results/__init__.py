"""What results share: tables by label, reports and pictures."""
