"""An MCP server with one tool. It reads its standard input, or with a port serves HTTP."""

import sys

import mcp.server
import uvicorn

# Version 2 of the package has renamed the class.
Server = vars(mcp.server).get("MCPServer") or vars(mcp.server)["FastMCP"]
server = Server("arithmetic", log_level="WARNING")


def multiply(a: int, b: int) -> int:
    """Multiplies two whole numbers."""
    return a * b


server.add_tool(multiply)

if __name__ == "__main__":
    if len(sys.argv) > 1:
        uvicorn.run(server.streamable_http_app(), port=int(sys.argv[1]), log_level="warning")
    else:
        server.run()
