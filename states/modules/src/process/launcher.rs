pub fn serve_if_launcher() {}
