"""These scripts show what an audit finds, stops, keeps and repairs in real training runs."""
