"""The MCP server through which a coding assistant reads Toolwatch. It is a client of the HTTP API."""
