nginx:
  port: 8080
  names:
    - shop.example.com
    - www.shop.example.com
