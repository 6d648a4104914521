from proxy_audit.cli import main

main()
