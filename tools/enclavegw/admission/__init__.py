"""The tenant's admission service, which attests clients and certifies them."""
