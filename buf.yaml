version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
  # Two calls that differ only in their rights and limits share their messages.
  except:
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME
breaking:
  # Stored records and tokens must stay readable, so no field changes its type or its number. Calls may change.
  use:
    - WIRE
  except:
    - RPC_SAME_CLIENT_STREAMING
    - RPC_SAME_REQUEST_TYPE
    - RPC_SAME_RESPONSE_TYPE
    - RPC_SAME_SERVER_STREAMING
