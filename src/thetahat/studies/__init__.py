"""Information, design, audits and plug-in estimates."""
