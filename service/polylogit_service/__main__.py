from polylogit_service.cli import main

if __name__ == "__main__":
    main()
